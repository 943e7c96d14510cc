"""The subcommands that train."""
