package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// cloud is the part to replace with calls to your own API.
type cloud struct{ dir string }

type machine struct {
	Name     string    `json:"name"`
	ClaimUID string    `json:"claimUID"`
	Created  time.Time `json:"created"`
	Type     string    `json:"type"`
	Zone     string    `json:"zone"`
	Image    string    `json:"image"`
	Kubelet  kubelet   `json:"kubelet"`
}

// kubelet is what a real machine would get as user data.
type kubelet struct {
	ProviderID  string            `json:"providerID"`
	Labels      map[string]string `json:"labels"`
	Taints      []taint           `json:"taints"`
	Capacity    map[string]int64  `json:"capacity"`
	Allocatable map[string]int64  `json:"allocatable"`
}

type taint struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Effect string `json:"effect"`
}

// nameFor keeps the idempotency key in the cloud: a claim's machine can have only this name.
func nameFor(claimUID string) string {
	sum := sha256.Sum256([]byte(claimUID))
	return "m-" + hex.EncodeToString(sum[:12])
}

func (c cloud) path(name string) string {
	return filepath.Join(c.dir, filepath.Base(name)+".json")
}

// launch does nothing if a machine of that name exists.
func (c cloud) launch(m *machine) error {
	draft, err := os.CreateTemp(c.dir, "draft-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(json.NewEncoder(draft).Encode(m), draft.Close()); err != nil {
		return err
	}
	// Of several links to one name, only the first is made.
	if err := os.Link(draft.Name(), c.path(m.Name)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// find returns nil only if the machine surely does not exist.
func (c cloud) find(name string) (*machine, error) {
	content, err := os.ReadFile(c.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(c.dir)
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	m := &machine{}
	return m, json.Unmarshal(content, m)
}

func (c cloud) terminate(name string) error {
	err := os.Remove(c.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(c.dir)
	}
	return err
}

func (c cloud) list() ([]*machine, error) {
	files, err := os.ReadDir(c.dir)
	if err != nil {
		return nil, err
	}
	var machines []*machine
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), ".json"); ok {
			m, err := c.find(name)
			if err != nil {
				return nil, err
			}
			if m != nil {
				machines = append(machines, m)
			}
		}
	}
	return machines, nil
}
