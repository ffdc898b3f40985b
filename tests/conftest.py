import os
import tempfile

import pytest
import torch

pytest.register_assert_rewrite("reference")

# Tests never touch the user's cache. One that needs other settings starts a process of its own.
_cache_folder = tempfile.TemporaryDirectory()
os.environ["JITATTN_CACHE"] = os.path.join(_cache_folder.name, "cache.sqlite")
os.environ["JITATTN_TUNE"] = "off"
# Each call then runs the kernel that is predicted for it, whichever tests came before.
os.environ["JITATTN_COMPILE"] = "wait"
torch.set_num_threads(1)
