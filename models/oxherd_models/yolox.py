"""The whole network."""

from torch import Tensor, nn

from oxherd_models.decode import Predictions
from oxherd_models.head import Head
from oxherd_models.neck import PAFPN
from oxherd_models.sizes import SIZES, SizeName


class YOLOX(nn.Module):
    def __init__(self, size: SizeName, class_count: int) -> None:
        super().__init__()
        self.backbone = PAFPN(SIZES[size])
        self.head = Head(SIZES[size], class_count)

    def forward(self, images: Tensor) -> Predictions:
        """images: [batch, 3, height, width], BGR from 0 to 255, usually uint8. Each side is a multiple of 32."""
        return self.head(self.backbone(images))

    def stages(self) -> dict[str, nn.Module]:
        """From the input on, each name with what it adds to the one before (`neck` contains the backbone)."""
        darknet = self.backbone.backbone
        return {
            "stem": darknet.stem,
            "stage1": darknet.dark2,
            "stage2": darknet.dark3,
            "stage3": darknet.dark4,
            "backbone": darknet.dark5,
            "neck": self.backbone,
        }
