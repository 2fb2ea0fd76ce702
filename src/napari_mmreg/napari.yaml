name: napari-mmreg
display_name: Multimodal registration
categories: [Transformations, Segmentation, Visualization, IO]
contributions:
  commands:
    - id: napari-mmreg.load
      title: Load
      python_name: napari_mmreg.viewer.widgets.load.widget:Load
    - id: napari-mmreg.review
      title: Review
      python_name: napari_mmreg.viewer.widgets.review.widget:Review
    - id: napari-mmreg.register
      title: Register
      python_name: napari_mmreg.viewer.widgets.register.widget:Register
    - id: napari-mmreg.segment
      title: Segment
      python_name: napari_mmreg.viewer.widgets.segment.widget:Segment
    - id: napari-mmreg.train
      title: Train
      python_name: napari_mmreg.viewer.widgets.train.widget:Train
    - id: napari-mmreg.read
      title: Open medical images in world coordinates
      python_name: napari_mmreg.viewer.contributions:get_reader
    - id: napari-mmreg.write_image
      title: Save an image in world coordinates
      python_name: napari_mmreg.viewer.contributions:write_image
    - id: napari-mmreg.write_labels
      title: Save labels in world coordinates
      python_name: napari_mmreg.viewer.contributions:write_labels
    - id: napari-mmreg.phantom
      title: Generate the CT and MR phantom
      python_name: napari_mmreg.viewer.contributions:phantom_layers
  widgets:
    - {command: napari-mmreg.load, display_name: Load, tabify: true}
    - {command: napari-mmreg.segment, display_name: Segment, tabify: true}
    - {command: napari-mmreg.train, display_name: Train, tabify: true}
    - {command: napari-mmreg.register, display_name: Register, tabify: true}
    - {command: napari-mmreg.review, display_name: Review, tabify: true}
  menus:
    napari/layers/register:
      - command: napari-mmreg.register
      - command: napari-mmreg.review
  readers:
    - command: napari-mmreg.read
      accepts_directories: true
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.mgz", "*.mgh", "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.hdr", "*.img",
         "*.dcm", "*.ima"]
  writers:
    - command: napari-mmreg.write_image
      display_name: Medical image
      layer_types: [image]
      filename_extensions: [.nii.gz, .nii, .nrrd, .mha]
    - command: napari-mmreg.write_labels
      display_name: Medical labels
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .seg.nrrd, .nrrd, .mha]
  sample_data:
    - command: napari-mmreg.phantom
      key: phantom
      display_name: CT and MR phantom
