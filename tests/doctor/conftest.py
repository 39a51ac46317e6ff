from tests.doctor.environments import (  # noqa: F401
    catalog,
    cli,
    env,
    make_environment,
    site_catalog,
    wheels,
)
