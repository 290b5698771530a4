"""From a device's ops to loop nests: fusion, schedules and the loop IR."""
