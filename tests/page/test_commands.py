"""`replay --html` and `ui`."""

import asyncio
import shutil
import subprocess
from pathlib import Path

from tests.proxy.rig import IDLENESS, Rig

TRACES = Path(__file__).parents[1] / "data/traces"


def test_a_replay_is_one_page_that_asks_for_nothing(browser, tmp_path):
    name = "<!--<script>.jsonl"
    shutil.copy(TRACES / "codex/dev-server.jsonl", tmp_path / name)
    (tmp_path / "<").mkdir()
    (tmp_path / "</script>").touch()
    command = [*IDLENESS, "replay", "--html", "--idle-after", "2s", name, "</script>"]
    (page := tmp_path / "page.html").write_bytes(subprocess.check_output(command, cwd=tmp_path))
    browser.requested()
    browser.driver.get(page.as_uri())

    assert browser.texts("h2") == [name, "</script>"]
    assert browser.texts(".row .name") == ["turns", "a tool call", "asleep"]
    assert "lapsed: it made no progress" in browser.texts(".span.lapsed", "title")[0]
    browser.shows("section", "It is empty.")
    assert browser.texts(".totals td")[2] == "from the end on"  # Under a bar that runs off the edge.
    assert [url for url in browser.requested() if not url.startswith("data:")] == [page.as_uri()]

    (narrow,) = browser.texts(".span.lapsed", "offsetWidth")
    browser.click("+")
    assert abs(browser.texts(".span.lapsed", "offsetWidth")[0] - 2 * narrow) <= 2


def test_a_short_trace_fills_the_width_and_zooming_keeps_it_in_view(browser, tmp_path):
    command = [*IDLENESS, "replay", "--html", "--ceiling", "1h", TRACES / "codex/dev-server.jsonl"]
    (page := tmp_path / "page.html").write_bytes(subprocess.check_output(command))
    browser.driver.get(page.as_uri())
    assert browser.texts("#policy")[0].startswith("Policy: idle_after 15m, ceiling 1h,")

    frame, (first, last) = browser.box(".scroller"), browser.boxes(".span.turn")
    assert last["right"] - first["left"] > frame["width"] / 2  # That is 12 s, of over an hour.
    for _ in range(8):
        browser.click("+")
        boxes = browser.boxes(".span.turn")
        assert any(each["right"] > frame["left"] and each["left"] < frame["right"] for each in boxes)


async def test_the_ui_steers_a_local_proxy(browser, tmp_path):
    async with Rig(tmp_path) as rig:
        await rig.start()
        await rig.state_becomes("awake")
        command = [*IDLENESS, "ui", "--db", rig.db, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ui:
            try:
                url, token_file = (ui.stdout.readline().split()[-1] for _ in range(2))

                def use():
                    browser.sign_in(f"{url}/#id=w", Path(token_file).read_text().strip())
                    browser.shows("#verdict", "Its agent is puppet, in ")
                    for button, state in ("Sleep", "asleep"), ("Wake", "awake"):
                        browser.click(button)
                        browser.shows("h1", state)
                    browser.click("Workspaces")
                    browser.shows("#rows", "MiB")

                await asyncio.to_thread(use)
            finally:
                ui.terminate()
            assert (ui.stdout.read(), ui.wait()) == ("", 0)
        assert len(rig.agents) == 2
