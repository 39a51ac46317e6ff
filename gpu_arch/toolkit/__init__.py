"""Which CUDA compiler a source build needs, whether there is one, and how a build is led to it."""
