tasks: 3
classes: 6
order: shared
