"""AMD GPU code objects, offload bundles, and the fat binaries inside host programs.

Import from the modules themselves: the engine needs only `descriptor`, and should not pay for the
libraries that the others load.
"""
