// Package varvev1 is the generated code of Varve's gRPC API.
//
// The methods with VT in their names are Varve's own fast encoders. They are no part of the API, and may change or go.
package varvev1
