"""Programs import this to have `torch.ops.fbgemm` registered, which `holdall.compat.install` does here."""
