from tests.doctor.environments import cli  # noqa: F401
