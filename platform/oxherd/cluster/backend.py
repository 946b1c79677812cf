"""A Ray Train backend that only shares the GPUs. The workers form their process group themselves, in `rendezvous.py`.

The stock backend listens on every interface even on one machine, and waits half a minute for a group that has lost a
node. This is a module of its own so that Ray's controller, which must import it, does not have to import torch.
"""

from dataclasses import dataclass

from ray.train.backend import Backend, BackendConfig


class SharedGpus(Backend):
    share_cuda_visible_devices = True


@dataclass
class SharedGpusConfig(BackendConfig):
    backend: str | None = None  # TorchTrainer writes nccl or gloo here

    @property
    def backend_cls(self) -> type[Backend]:
        return SharedGpus
