"""Every command line that the release took is still taken."""

import tomllib

import pytest

from tests.released.flags import FLAGS, offered

RECORDED = tomllib.loads(FLAGS.read_text(encoding="utf-8"))


@pytest.mark.parametrize("command", RECORDED)
def test_a_command_keeps_its_arguments_and_flags(command):
    old, new = RECORDED[command], offered(command)
    assert new.keys() >= old.keys()
    for flag, now in new.items():
        assert not now.get("required") or old.get(flag, {}).get("required"), flag
    for flag, before in old.items():
        now = new[flag]
        assert now.get("takes_value") == before.get("takes_value"), flag
        assert "default" not in before or now.get("default") == before["default"], flag
        assert set(now.get("choices", [])) >= set(before.get("choices", [])), flag
