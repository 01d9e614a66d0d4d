"""Every key, declared once. Nothing here imports torch, so that ``--help`` shows at once."""
