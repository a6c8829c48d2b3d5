"""The layers and losses of torch.nn, and optimiser steps."""
