"""conda's plugin, `check`, `suggest`, `fix` and `patch` agree on the table's conda scenarios."""

from gpu_arch.packages.conda_spec import CondaSpec
from tests.conda_plugin.channels import chosen, plan, write_channel
from tests.doctor.environments import cli  # noqa: F401
from tests.one_judge.table import action_of, scenarios


@scenarios("channel")
def test_scenario(scenario, new_conda, machine, cli, tmp_path):  # noqa: F811
    channel, request = write_channel(tmp_path / "c", scenario["channel"]), scenario["request"]
    gpu, driver = scenario["machine"]
    done = plan(new_conda(using=[channel]), request, env=machine(gpu, driver))
    name, newest, _ = max(scenario["channel"]).split()
    taken = None if done.returncode else chosen(done)
    assert action_of(taken, done.stdout + done.stderr, {name: newest}) == scenario["action"]

    file = tmp_path / "environment.yml"
    file.write_text(f"channels: [{channel.as_uri()}, nodefaults]\ndependencies: ['{request}']\n")
    options = ("--gpu", gpu, "--driver", driver)
    for words in (("check", "-r", file), ("fix", file)):
        said = cli(*words, *options)
        assert said.code == (0 if scenario["works"] else 1), said
    can_fit = len(scenario["channel"]) > 1
    assert cli("suggest", "-r", file, *options).code == (0 if can_fit else 1)

    patches = cli("patch", "--channel", channel, "--format=conda-forge", "--json").json["patches"]
    admits = [CondaSpec.parse(patch["spec"]).matches(gpu, "0") for patch in patches]
    assert (not all(admits)) == scenario["patched"]
