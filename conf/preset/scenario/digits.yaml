# With a fifth task every client would hold all ten digits, and none could differ from another.
tasks: 4
