package k8s

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A tree is JSON that we send.
type tree = map[string]any

// An object has the fields that we read of a Pod, a claim, a ConfigMap or an event.
type object struct {
	Metadata struct {
		Name, UID, ResourceVersion string
		Labels, Annotations        map[string]string
		DeletionTimestamp          time.Time
	}
	Spec struct {
		StorageClassName string
		SecurityContext  struct{ RunAsUser int }
		Containers       []struct{ Lifecycle struct{ PostStart *struct{} } }
	}
	Status struct {
		Phase, Reason, Message                   string
		Conditions                               []condition
		InitContainerStatuses, ContainerStatuses []containerStatus
	}
	BinaryData map[string][]byte

	Reason, Message string
	Count           int
	InvolvedObject  struct{ FieldPath string }
}

type condition struct{ Type, Status, Reason, Message string }

type containerStatus struct {
	Name, Image string
	State       struct {
		Running             *struct{}
		Waiting, Terminated *containerState
	}
}

type containerState struct {
	Reason, Message string
	ExitCode        int
}

func (o *object) deleting() bool { return !o.Metadata.DeletionTimestamp.IsZero() }

func (o *object) containers() []containerStatus {
	return slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses)
}

func (o *object) container(name string) containerStatus {
	for _, c := range o.containers() {
		if c.Name == name {
			return c
		}
	}
	return containerStatus{}
}

// started reports whether the status shows that a container runs, or has run to a good end.
func (o *object) started(container string) bool {
	state := o.container(container).State
	return state.Running != nil || state.Terminated != nil && state.Terminated.ExitCode == 0
}

func (o *object) condition(kind string) condition {
	for _, c := range o.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return condition{}
}

// halted reports whether a Pod's guest is known to have ended, or never to start.
func (o *object) halted() bool {
	return o.Status.Phase == "Succeeded" || o.Status.Phase == "Failed" || o.container(mainContainer).State.Terminated != nil
}

// ended says why a Pod has ended or is ending, and is nil for one that has not.
func (o *object) ended() error {
	if !o.halted() && !o.deleting() {
		return nil
	}
	if c := o.condition("DisruptionTarget"); o.Status.Reason == "Evicted" || c.Status == "True" {
		return driver.Errorf(driver.ErrUnavailable, "its Pod was evicted: %s", oneLine(cmp.Or(o.Status.Message, c.Message, c.Reason)))
	}
	if o.deleting() {
		return driver.Errorf(driver.ErrUnavailable, "its Pod was deleted")
	}
	if strings.HasPrefix(o.Status.Reason, "OutOf") {
		return driver.Errorf(driver.ErrNoCapacity, "its node had no room: %s", oneLine(o.Status.Message))
	}
	for _, c := range o.containers() {
		switch end := c.State.Terminated; {
		case end == nil || end.ExitCode == 0:
		case end.Reason == "OOMKilled":
			return driver.Errorf(driver.ErrNoCapacity, "its container ran out of memory and was killed (OOMKilled): give it a higher memory limit")
		case c.Name == guestContainer && end.Reason == "StartError":
			return driver.Errorf(driver.ErrImage, "the guest image %s cannot run sh: name a BusyBox image with ?guest_image= (%s)", c.Image, oneLine(end.Message))
		case c.Name == seedContainer && end.ExitCode == 1:
			return driver.Errorf(driver.ErrImage, "%s", oneLine(end.Message))
		default:
			return driver.Errorf(driver.ErrUnavailable, "its container %q ended with status %d: %s", c.Name, end.ExitCode, oneLine(cmp.Or(end.Message, o.Status.Message, end.Reason)))
		}
	}
	return driver.Errorf(driver.ErrUnavailable, "its Pod has ended: %s", oneLine(cmp.Or(o.Status.Message, o.Status.Phase)))
}

// stuck says why a Pod's next container will not start, if its status tells.
func (o *object) stuck() error {
	for _, c := range o.containers() {
		if c.State.Waiting == nil {
			continue
		}
		switch text := fmt.Sprintf("%s: %s", c.State.Waiting.Reason, oneLine(c.State.Waiting.Message)); c.State.Waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError":
			remedy := "check its name, and ?pull_secrets= for a private one"
			if c.Name == guestContainer {
				remedy = "name a BusyBox image that the node can get with ?guest_image="
			}
			return driver.Errorf(driver.ErrImage, "the node cannot get the image %s (%s): %s", c.Image, text, remedy)
		case "CreateContainerConfigError", "CreateContainerError":
			return driver.Errorf(driver.ErrUnavailable, "the node cannot make the container %q: %s", c.Name, text)
		}
	}
	return nil
}

// unschedulable returns the scheduler's complaint, if it has one.
func (o *object) unschedulable() string {
	if c := o.condition("PodScheduled"); c.Reason == "Unschedulable" {
		why, _, _ := strings.Cut(c.Message, " preemption:")
		return oneLine(why)
	}
	return ""
}

// oneLine makes a message, which may be a guest's, fit for an error.
func oneLine(text string) string {
	return fmt.Sprintf("%.600s", strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || 0x7f <= r && r < 0xa0 }), " "))
}
