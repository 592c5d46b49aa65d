"""pdp admin"""

from pdp.cli.admin import audit, caps, config, overrides, projects, roles, teams, usage
from pdp.cli.output import group

app = group("Change what the database holds, through a server's admin listener.")
app.add_typer(caps.app, name="caps")
app.add_typer(teams.app, name="teams")
app.add_typer(overrides.app, name="overrides")
app.add_typer(config.app, name="config")
app.add_typer(projects.app, name="projects")
app.add_typer(roles.app, name="roles")
app.add_typer(usage.app, name="usage")
app.command()(audit.audit)
