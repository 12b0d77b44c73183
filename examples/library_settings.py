"""The eventsourcing library takes no URL. This points it at the database that Reins uses."""

from psycopg.conninfo import conninfo_to_dict


def library_settings(url: str) -> dict[str, str]:
    """On PostgreSQL the library also needs the package psycopg-pool."""
    if url.startswith("sqlite:///"):
        path = url.removeprefix("sqlite:///")
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path}
    parts = {"host": "localhost", "port": "5432", "password": ""} | conninfo_to_dict(url)
    names = ("dbname", "host", "port", "user", "password")
    settings = {f"POSTGRES_{name.upper()}": str(parts[name]) for name in names}
    return settings | {"PERSISTENCE_MODULE": "eventsourcing.postgres"}
