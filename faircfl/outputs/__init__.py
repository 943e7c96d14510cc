"""This package writes to the paths that a user names, without harming what is there.

`places` says where no output may go, `earlier` and `report_files` say what one may replace, and
`replacing` puts a file or a folder in place in one step.
"""
