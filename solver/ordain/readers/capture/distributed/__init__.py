"""`torch.distributed` under a capture: a rank's calls as steps, and its values sent to the others."""
