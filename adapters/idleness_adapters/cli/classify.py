"""`idleness classify`."""

import json

import click
from pydantic import ValidationError

from idleness import Invalid, Policy, Question
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.files.lines import read_lines
from idleness_adapters.text.input_errors import first_problem


@click.command()
@with_settings(Policy, db=False)
@click.argument("file", default="-", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--json", is_flag=True, expose_value=False, help="It always prints JSON.")
def classify(settings: Settings, file: str) -> None:
    """Classify evidence that you keep yourself: a line of JSON in, a verdict out.

    \b
    Example:
      echo '{"now": 1000000, "state": {"activity": "idle", "activityAt": 0},
             "childWork": {"outcome": "not_checked"}}' | tr -d '\\n' | idleness classify
    """
    for place, value in read_lines(file):
        if not isinstance(value, dict):
            raise Invalid(place, "not a JSON object; give one object on each line, as `jq -c '.[]'` does")
        try:
            question = Question.model_validate(value)
        except ValidationError as error:
            given = error.errors()[0]["input"]
            found = "" if isinstance(given, dict | list) else f" (found {json.dumps(given)[:60]})"
            raise Invalid(place, ": ".join(first_problem(error)) + found) from None
        click.echo(question.verdict(settings.policy).to_json())
