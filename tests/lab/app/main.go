// The lab's one workload: a server, a client of such servers, or with no arguments a pod's sandbox.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "serve":
		// Slow to start, so that a pod which goes before its successor is Ready leaves a gap.
		time.Sleep(2 * time.Second)
		log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	case len(os.Args) > 1 && os.Args[1] == "call":
		for _, address := range os.Args[2:] {
			go call(address)
		}
	}
	time.Sleep(24 * time.Hour)
}

// call prints a line for each request. Each has its own connection, and is never repeated.
func call(address string) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for range time.Tick(100 * time.Millisecond) {
		reply, err := client.Get("http://" + address)
		if err == nil {
			reply.Body.Close()
			fmt.Println("ok", address)
		} else {
			fmt.Println("failed", time.Now().Format(time.TimeOnly), err)
		}
	}
}
