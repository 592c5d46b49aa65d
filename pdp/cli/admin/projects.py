"""pdp admin projects"""

from typing import Annotated

from typer import Argument

from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Admin, listing_group, with_remote
from pdp.v1 import admin_pb2 as pb

Project = Annotated[str, Argument(help="The project's id.")]


def list_projects(admin: Admin) -> None:
    """List the projects that the token may see."""
    projects = list(admin.pages("ListProjects", pb.ListProjectsRequest(), "projects"))
    if admin.as_json:
        return print_json(projects)
    rows = [(project.id, "archived" if project.archived else "active", project.version) for project in projects]
    print_table(["Project", "State", "Version"], rows, "This token has a role in no project.")


app = listing_group("Projects, within which subjects have roles.", "list", list_projects)


@app.command()
@with_remote
def create(admin: Admin, project: Project) -> None:
    """Create a project, with no owner yet."""
    admin.report(admin.call("CreateProject", pb.CreateProjectRequest(id=project)).project, f"Created {project}.")


@app.command()
@with_remote
def archive(admin: Admin, project: Project) -> None:
    """Make a project read-only, for its owners too."""
    admin.report(_set_archived(admin, project, True), f"{project} is archived.")


@app.command()
@with_remote
def unarchive(admin: Admin, project: Project) -> None:
    """Make an archived project active again. Needs a super-admin."""
    admin.report(_set_archived(admin, project, False), f"{project} is active.")


def _set_archived(admin: Admin, project: str, archived: bool) -> pb.Project:
    listed = admin.pages("ListProjects", pb.ListProjectsRequest(), "projects")
    # For one that is not listed, the server says why.
    version = next((found.version for found in listed if found.id == project), 0)
    request = pb.SetProjectArchivedRequest(id=project, archived=archived, expected_version=version)
    changed: pb.Project = admin.call("SetProjectArchived", request).project
    return changed
