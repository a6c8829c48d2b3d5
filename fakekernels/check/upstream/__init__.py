"""What PyTorch's maintainers need: verdicts on their lists of exemptions, and reports that they can act on."""
