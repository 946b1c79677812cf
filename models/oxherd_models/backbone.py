"""CSPDarknet."""

from torch import Tensor, nn

from oxherd_models.blocks import SPP, CSPLayer, Focus, conv3x3
from oxherd_models.sizes import Size


class CSPDarknet(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = (size.channels(64 * 2**stage) for stage in range(5))

        def stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
            return nn.Sequential(
                conv3x3(inputs, outputs, size.depthwise, stride=2),
                CSPLayer(outputs, outputs, blocks, size.depthwise, residual=True),
            )

        self.stem = Focus(c1)
        self.dark2 = stage(c1, c2, size.blocks)
        self.dark3 = stage(c2, c3, 3 * size.blocks)
        self.dark4 = stage(c3, c4, 3 * size.blocks)
        self.dark5 = nn.Sequential(
            conv3x3(c4, c5, size.depthwise, stride=2), SPP(c5), CSPLayer(c5, c5, size.blocks, size.depthwise)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features at strides 8, 16 and 32."""
        c3 = self.dark3(self.dark2(self.stem(images)))
        c4 = self.dark4(c3)
        return c3, c4, self.dark5(c4)
