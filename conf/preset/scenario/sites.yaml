# Room for classes that sites have not met yet.
max_classes: 32
