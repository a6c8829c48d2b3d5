"""The one place that edits torch's private tables. Each hook enters what it changed in an ExitStack, to be undone."""
