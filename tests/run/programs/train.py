"""Trains a small convolutional network on tinygrad's default device, and prints each loss."""

import json

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, nn

random = np.random.default_rng(7)
labels = random.integers(0, 4, 32, dtype=np.int32)
patterns = random.normal(size=(4, 1, 8, 8))
images = Tensor((patterns[labels] + random.normal(size=(32, 1, 8, 8))).astype(np.float32))
targets = Tensor(labels)


def weights(*shape):
    return Tensor(random.normal(0, 0.1, shape).astype(np.float32)).realize()


filters, hidden, output = weights(4, 1, 3, 3), weights(144, 16), weights(16, 4)
optimizer = nn.optim.SGD([filters, hidden, output], lr=0.2, momentum=0.5)


@TinyJit  # from the third step on, the launches are replayed from one indirect buffer
def step():
    optimizer.zero_grad()
    features = images.conv2d(filters).relu().flatten(1)
    loss = ((features @ hidden).tanh() @ output).sparse_categorical_crossentropy(targets)
    loss.backward()
    loss.realize(*optimizer.schedule_step())
    return loss


with Context(TRAINING=1):
    losses = [step().item() for _ in range(30)]
print(json.dumps({"device": Device.DEFAULT, "losses": losses}))
