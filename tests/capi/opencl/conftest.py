from tests.opencl.conftest import no_other_platform  # noqa: F401
