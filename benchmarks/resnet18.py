"""ResNet-18 written with the graph API, beside the same network in plain PyTorch.

Run it to classify a photograph with pretrained weights, and to time both:

    python benchmarks/resnet18.py
"""

import time

import tedsl
from benchmarks import without_cache
from tedsl import graph
from tests.programs.resnet18 import prepared, pretrained_weights, resnet18, torch_resnet18


def main() -> None:
    import torch
    from skimage import data

    weights, image = pretrained_weights(), prepared(data.coffee())
    module = resnet18(weights)
    start = time.perf_counter()
    model = graph.build(module)
    print(f"built in {time.perf_counter() - start:.2f} s")
    print(f"a cup of coffee is ImageNet class {model(image).argmax()} (espresso is 967)")
    for threads in (1, 2):
        tedsl.set_num_threads(threads)
        torch.set_num_threads(threads)
        print(f"threads: {threads}", tedsl.bench(model, image, against=torch_resnet18(weights)))


if __name__ == "__main__":
    without_cache()
    main()
