"""The config object for dataclasses and modules. It knows nothing of Holdall's own settings."""
