"""A `Toolbox` as the tools of an agent SDK. Each module needs the extra of its name."""
