"""This package is the only code that knows the stored formats 1 and 2.

A file is migrated in memory each time it is read, and reading never writes. Before anything is
written to an old folder, `folders.upgrade_format` stores its `run.json` in format 3, so that an
older release refuses the folder. Its other files stay as they are until the run replaces them. One
folder can therefore hold files of all formats, and each file is recognised by its own contents.

    configs       a configuration, from format 1 to 2 and from 2 to 3
    json_files    run.json, sweep.json, status.json, data.json and the lines of rounds.jsonl
    checkpoints   the values in checkpoints and model files
    folders       the one write
    readers       what to say when today's reader takes a format-1 run's files differently

Migrations work on plain JSON, and spell out the old keys and file names, which can never change.
"""
