"""A Ray Train backend for workers that meet through a file.

The stock backend's TCPStore listens on every interface and makes reverse DNS queries, whatever it is told. This one
only shares the GPUs; `worker.py` joins the process group. It is a module of its own so that Ray's controller, which
must import it before any worker can start, does not have to import torch.
"""

from dataclasses import dataclass

from ray.train.backend import Backend, BackendConfig


class SharedGpus(Backend):
    share_cuda_visible_devices = True


@dataclass
class SingleNodeConfig(BackendConfig):
    backend: str | None = None  # TorchTrainer writes nccl or gloo here

    @property
    def backend_cls(self) -> type[Backend]:
        return SharedGpus
