// No message is lost.
A[] not dropped

// The most that are ever waiting.
sup: queued
