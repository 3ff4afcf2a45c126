"""A data prefetcher: the next batch is copied on a side stream while the model trains on this one."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Prefetcher:
    def __init__(self, loader):
        self.batches = iter(loader)
        self.stream = torch.cuda.Stream()
        self.preload()

    def preload(self):
        self.batch = None
        for (images,) in self.batches:
            with torch.cuda.stream(self.stream):
                self.batch = images.cuda(non_blocking=True)
            break

    def next(self):
        torch.cuda.current_stream().wait_stream(self.stream)
        batch = self.batch
        self.preload()
        return batch


model = nn.Sequential(nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 32)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
prefetcher = Prefetcher(DataLoader(TensorDataset(torch.randn(80, 32)), batch_size=16, pin_memory=True))

while (images := prefetcher.next()) is not None:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(images), images)
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.1f}")
