"""What every layer needs: the error that users see, shared limits, and delimited text."""
