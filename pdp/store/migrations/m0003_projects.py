"""Projects and their append-only role bindings."""

from typing import TYPE_CHECKING

from sqlalchemy import Boolean, Column, ForeignKeyConstraint, Integer, PrimaryKeyConstraint, Text

from pdp.store.migrations.ddl import TIMESTAMP, check, forbid, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("project_roles",)
OLDEST_COMPATIBLE = 1
GRANTS = {
    "role_bindings": ("SELECT INSERT", "SELECT"),
    "projects": ("SELECT INSERT UPDATE", "SELECT"),
}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "projects",
        required("id", Text),
        required("archived", Boolean),
        required("version", Integer),
        required("created_at", TIMESTAMP),
        required("updated_at", TIMESTAMP),
        PrimaryKeyConstraint("id", name="projects_pkey"),
        check("projects_id", "length(id) >= 1 AND length(id) <= 128"),
        check("projects_version", "version > 0"),
        check("projects_time_order", "updated_at >= created_at"),
    )
    op.create_table(
        "role_bindings",
        required("project", Text),
        required("subject_type", Text),
        required("subject_id", Text),
        required("version", Integer),
        Column("role", Text),
        required("revoked", Boolean),
        required("mutation_id", Text),
        required("changed_by", Text),
        required("first_bound_at", TIMESTAMP),
        required("created_at", TIMESTAMP),
        PrimaryKeyConstraint("project", "subject_type", "subject_id", "version", name="role_bindings_pkey"),
        ForeignKeyConstraint(["project"], ["projects.id"], name="role_bindings_project"),
        check(
            "role_bindings_subject_type",
            "subject_type IN ('user', 'api_app', 'mcp_client', 'agent', 'system', 'worker')",
        ),
        check("role_bindings_subject_id", "length(subject_id) >= 1 AND length(subject_id) <= 255"),
        check("role_bindings_version", "version > 0"),
        check("role_bindings_role", "role IN ('viewer', 'operator', 'admin', 'owner')"),
        # A CHECK passes on NULL, so both sides spell it out.
        check("role_bindings_state", "(revoked AND role IS NULL) OR (NOT revoked AND role IS NOT NULL)"),
        check("role_bindings_mutation_id", "length(mutation_id) >= 1 AND length(mutation_id) <= 64"),
        check("role_bindings_time_order", "created_at >= first_bound_at"),
    )
    op.create_index("role_bindings_by_mutation", "role_bindings", ["project", "mutation_id"], unique=True)
    op.execute("INSERT INTO projects VALUES ('default', FALSE, 1, CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)")
    forbid(op, "role_bindings", "UPDATE", "DELETE")
    forbid(op, "projects", "DELETE")


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
