"""`torch.distributed` under a capture: one rank's calls as steps, and its values exchanged with the others."""
