"""Importing this makes Python collect garbage less often. Collections are a third of the time of importing torch.

It is only for a process that runs nothing but Oxherd.
"""

import gc

gc.set_threshold(50_000)
