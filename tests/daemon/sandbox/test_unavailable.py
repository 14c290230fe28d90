"""Where no sandbox can be made, a server that asks for one does not start."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cause is another elsewhere")

REFUSES = "#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR' >&2\nexit 1\n"


@pytest.mark.parametrize(
    ("bwrap", "cause", "cure"),
    [(None, "has no bwrap", "install bubblewrap"), (REFUSES, "RTM_NEWADDR", "AppArmor")],
    ids=["missing", "refused"],
)
def test_nothing_starts_and_the_cure_is_named(mcpd, bwrap, cause, cure):
    (programs := mcpd.folder / "programs").mkdir()
    if bwrap:
        (programs / "bwrap").write_text(bwrap)
        (programs / "bwrap").chmod(0o755)
    mcpd.env["PATH"] = str(programs)
    ran = mcpd.folder / "ran"
    mcpd.configure(p={"command": ["/bin/sh", "-c", f": >{ran}"], "sandbox": True})
    examined = mcpd("doctor", status=1).stdout
    for printed in (examined, mcpd("start", "p", status=3).stderr):
        assert cause in printed and cure in printed
    assert not ran.exists()
