"""The DICOM objects that are not plain images: RT structure sets, segmentations and registrations."""
