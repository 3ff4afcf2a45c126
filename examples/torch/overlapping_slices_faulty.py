"""Two streams each fill a part of one tensor."""

import torch

x = torch.zeros(100, device="cuda")
left, right = torch.cuda.Stream(), torch.cuda.Stream()
left.wait_stream(torch.cuda.current_stream())
right.wait_stream(torch.cuda.current_stream())

with torch.cuda.stream(left):
    x[:60].fill_(1)
with torch.cuda.stream(right):
    x[40:].fill_(2)

torch.cuda.synchronize()
print(x.sum().item())
