"""Writing DICOM. This is the only code that copies who the patient is, and it does so from file to file."""
