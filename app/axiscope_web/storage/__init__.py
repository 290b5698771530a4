"""What the server keeps on disk: links, jobs, uploads and caches."""
