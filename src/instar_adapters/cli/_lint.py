import typer

from instar_adapters.areas.models import with_model
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.evaluation import question_classes
from instar_proto import routing
from instar_proto.routing._lints import advice

app = common.new_app()


@app.command()
def lint(
    db: Db = None, config: ConfigFile = None, model: ModelSpec = None, json: Json = False
) -> None:
    """Check that each question has a coherent route, and that no verdict takes a banned one.

    It calls no model and opens no store. The exit status is 1 if there is a finding.
    """
    settings = with_model(common.read_config(config), model).models
    findings = routing.lint(settings, [question.component for question in question_classes()])
    if json:
        common.show_json({"findings": findings})
    else:
        common.show("\n".join(f"{found}  {advice(found)}" for found in findings) or "No findings.")
    raise typer.Exit(1 if findings else 0)
