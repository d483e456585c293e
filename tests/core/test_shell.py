"""What a command line leaves behind in its shell."""

import pytest

from idleness.evidence.shell import change_by


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("ls -la && make", "/w"),
        ("cd packages/web", "/w/packages/web"),
        ("cd 'my app' && npm test 2>&1", "/w/my app"),
        ("cd -- web >/dev/null", "/w/web"),
        ("cd web && make && cd ..", "/w"),
        ("cd /w/ && make", "/w"),
        ("make\ncd web\n", "/w/web"),
        ("if true; then cd web; fi", "/w/web"),
        ("{ cd web; }", "/w/web"),
        ("X=1 builtin cd web", "/w/web"),
        ("pushd web", "/w/web"),
        ("(cd web && make)", "/w"),
        ("x=$(cd web; pwd); ls", "/w"),
        ("cd web | cat", "/w"),
        ("echo 'cd web'; git commit -m \"cd web\"", "/w"),
        ("# don't cd web\nls", "/w"),
        ("cat > a.sh <<'END'\ncd web\nit's\nEND\nls", "/w"),
        ("cat > a.sh <<END\nit's\nEND\ncd web", "/w/web"),
        ("cd", None),
        ("cd -", None),
        ("cd ~/x", None),
        ('cd "$DIR"', None),
        ("cd $(git rev-parse --show-toplevel)", None),
        ("popd", None),
        ("cd $X && cd /w", "/w"),
        ("cd web; echo 'unclosed", None),
        ("echo 'unclosed", "/w"),
        pytest.param("echo " + "x" * 2**20 + "; cd web", None, id="long"),
    ],
)
def test_the_folder(line, folder):
    assert change_by(line).moved("/w") == folder


@pytest.mark.parametrize(
    ("line", "sets"),
    [
        ("export KEY=1", True),
        ("KEY=1", True),
        ("source .venv/bin/activate && pytest", True),
        (". ./env.sh", True),
        ("conda activate x", True),
        ("KEY=1 make", False),
        ("(export KEY=1; make)", False),
        ("grep export a.js", False),
        ("cat > a.js <<END\nexport default 1\nEND", False),
    ],
)
def test_variables(line, sets):
    assert change_by(line).sets is sets
