"""The PostgreSQL role of a fleet's workers, which can claim jobs, renew leases and record results.

The role cannot read a token or a pull's text, write a verdict, or change a stored result.
"""

from contextlib import closing

from psycopg import sql
from sqlalchemy import text
from sqlalchemy.exc import ProgrammingError

from stackqual.core.errors import StackqualError
from stackqual.db.database import Database

GRANTS = {
    "alembic_version": "SELECT",
    "workers": "SELECT, INSERT, UPDATE, DELETE",
    "declines": "SELECT, INSERT, UPDATE, DELETE",
    "turns": "SELECT, INSERT, UPDATE",
    "leases": "SELECT, INSERT, UPDATE, DELETE",
    "jobs": "SELECT, UPDATE, DELETE",
    "wants": "SELECT, DELETE",
    "faults": "SELECT, INSERT, UPDATE",
    "observations": "SELECT, INSERT",
    "timings": "SELECT, INSERT",
    "qualifications": "SELECT (id, pull_id, state, trees), UPDATE (dirty)",
    "pulls": "SELECT (id, repository_id)",
    "SEQUENCE timings_id_seq": "USAGE",
}
_LONGEST_NAME = 63
_OF_THE_ROLE = "SELECT pg_has_role({}, 'USAGE') FROM pg_roles WHERE rolname = :name"
_HAS_OUR_RIGHTS = text(
    _OF_THE_ROLE.format("oid, (SELECT oid FROM pg_roles WHERE rolname = current_user)")
)
_WE_HAVE_ITS_RIGHTS = text(_OF_THE_ROLE.format("oid"))


def grant(url: str, name: str, password: str | None) -> None:
    """Create the role if it does not exist, and give it exactly the rights in ``GRANTS``."""
    if not (name.isprintable() and 0 < len(name.encode()) <= _LONGEST_NAME):
        raise StackqualError(f"A role's name has 1 to {_LONGEST_NAME} printable characters.")
    with closing(Database(url)) as database, database.write() as session:
        is_ours = session.scalar(_HAS_OUR_RIGHTS, {"name": name})
        if is_ours:
            raise StackqualError(f"The role {name} has all the service's rights; name a new one.")
        if is_ours is None and not password:
            raise StackqualError(
                f"There is no role {name}; set STACKQUAL_WORKER_PASSWORD to create it."
            )
        connection = session.connection()
        driver = connection.connection.driver_connection
        assert driver is not None
        role = sql.Identifier(name).as_string(driver)
        statements = [f"CREATE ROLE {role}"] if is_ours is None else []
        if password:  # Hash the password here, because the server may log statements.
            hashed = driver.pgconn.encrypt_password(password.encode(), name.encode()).decode()
            statements.append(f"ALTER ROLE {role} LOGIN PASSWORD '{hashed}'")
        # Only a member of the role can end the transaction of a worker that froze while it had the
        # write lock.
        if not session.scalar(_WE_HAVE_ITS_RIGHTS, {"name": name}):
            statements.append(f"GRANT {role} TO CURRENT_USER")
        schema = session.scalar(text("SELECT quote_ident(current_schema())"))
        statements += [
            f"REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {role}",
            f"GRANT USAGE ON SCHEMA {schema} TO {role}",
            *(f"GRANT {rights} ON {what} TO {role}" for what, rights in GRANTS.items()),
        ]
        try:
            for statement in statements:
                connection.exec_driver_sql(statement.replace("%", "%%"))
        except ProgrammingError as error:
            cause = str(error.orig).partition("\n")[0]
            raise StackqualError(f"The role {name} cannot be set up: {cause}.") from error
