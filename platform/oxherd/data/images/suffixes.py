"""What a file's name says that it holds."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff"),
    *(".gif", ".jp2", ".j2k", ".pgm", ".ppm", ".pnm", ".pbm", ".mpo", ".apng", ".jpf", ".jpx"),
)
UNREAD_IMAGE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".hdr", ".psd", ".tga", ".dcm", ".fits"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),
    *(".raw", ".crw", ".nrw", ".sr2", ".srf", ".x3f", ".3fr", ".iiq", ".rwl", ".gpr", ".erf", ".mrw", ".kdc"),
    *(".jxr", ".dib", ".pcx", ".qoi", ".dds", ".pam", ".pfm", ".dpx", ".psb", ".dicom", ".svs", ".ndpi", ".czi"),
)
"""Photos of kinds that no reader here takes. They are named to the user, never passed over."""
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"),
    *(".ts", ".mts", ".m2ts", ".flv", ".3gp", ".ogv", ".mxf", ".asf", ".vob", ".h264", ".h265", ".mjpeg", ".dav"),
    *(".qt", ".3g2", ".f4v", ".lrv", ".insv", ".divx", ".ogm", ".m1v", ".m2v", ".mpe", ".m2t", ".dv", ".rm", ".rmvb"),
    *(".264", ".265", ".hevc", ".mjpg", ".ivf", ".y4m", ".nut", ".wtv"),
)
UNREAD_VIDEO_SUFFIXES = (".braw", ".r3d", ".crm", ".yuv")
TYPESCRIPT_SUFFIXES = (".ts", ".mts")
"""Videos have them too, so only the content tells."""
