"""The way of a request: `endpoint` takes it, `parsing` checks it, `batcher` queues it with others, and `batch` decides
them. The batcher then syncs their records, keeps each as its device's memory in `devices`, and answers."""
