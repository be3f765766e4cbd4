"""Linux's driver: one process's ioctls and mmaps on /dev/kfd and the render nodes.

Each module imported here registers a family of ioctls. They check arguments as Linux does, and fail
with its errno.
"""

from rukh.vgpu.driver import (  # noqa: F401
    debug_operations,
    devices,
    events,
    memory,
    monitoring,
    queues,
    render_node,
    render_queries,
    sharing,
    svm,
    sync_objects,
)
