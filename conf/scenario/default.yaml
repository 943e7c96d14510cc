# The defaults of faircfl.config.schema.Scenario.
